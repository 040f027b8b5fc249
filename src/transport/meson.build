engine_sources += files('far.c', 'handoff.c', 'inbox.c', 'ipc.c', 'proxy.c', 'region.c', 'shm.c')
subdir('net')
subdir('verbs')
