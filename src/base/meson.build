engine_sources += files('config.c', 'descriptor.c', 'filter.c', 'log.c', 'random.c', 'ranges.c', 'thread.c', 'types.c')
