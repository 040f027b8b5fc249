engine_sources += files('conf_file.c', 'config.c', 'descriptor.c', 'filter.c', 'log.c', 'random.c',
                        'ranges.c', 'sources.c', 'thread.c', 'types.c')
