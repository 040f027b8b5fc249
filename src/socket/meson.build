engine_sources += files('address.c', 'dialler.c', 'door.c', 'listener.c', 'tcp.c')
