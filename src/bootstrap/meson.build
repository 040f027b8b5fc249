engine_sources += files('bootstrap.c', 'dial.c', 'id.c', 'link.c', 'meeting.c', 'root.c')
