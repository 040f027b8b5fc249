engine_sources += files('config.c', 'log.c', 'random.c', 'thread.c', 'types.c')
