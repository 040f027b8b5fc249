engine_sources += files('desk.c', 'far.c', 'handoff.c', 'inbox.c', 'ipc.c', 'proxy.c', 'region.c',
                        'shm.c', 'staging.c')
subdir('net')
subdir('verbs')
engine_sources += files('dormant.c', 'remap.c')
