engine_sources += files('config.c', 'descriptor.c', 'filter.c', 'log.c', 'random.c', 'thread.c', 'types.c')
