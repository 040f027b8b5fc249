engine_sources += files('handoff.c', 'inbox.c', 'ipc.c', 'region.c', 'shm.c')
subdir('net')
subdir('verbs')
