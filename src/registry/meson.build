engine_sources += files('allocation.c', 'chores.c', 'heap.c', 'host_heap.c', 'registry.c',
                        'service.c', 'share.c')
