engine_sources += files('address.c', 'dialler.c', 'door.c', 'listener.c', 'proven.c', 'tcp.c')
