engine_sources += files('desk.c', 'dormant.c', 'far.c', 'handoff.c', 'inbox.c', 'ipc.c', 'proxy.c',
                        'region.c', 'remap.c', 'shm.c', 'staging.c')
subdir('net')
subdir('verbs')
