engine_sources += files('config.c', 'descriptor.c', 'log.c', 'random.c', 'thread.c', 'types.c')
