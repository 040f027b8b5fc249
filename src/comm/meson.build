engine_sources += files('batch.c', 'call.c', 'card.c', 'comm.c', 'connect.c', 'group.c', 'init.c',
                        'memory.c', 'premul.c', 'terms.c')
