engine_sources += files('batch.c', 'buffers.c', 'call.c', 'card.c', 'comm.c', 'connect.c', 'group.c', 'init.c',
                        'memory.c', 'premul.c', 'setup.c', 'setup_far.c', 'setup_near.c',
                        'terms.c', 'transfers.c', 'watch.c')
engine_sources += files('facts.c', 'family.c', 'revoke.c', 'share.c', 'suspend.c')
