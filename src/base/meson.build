engine_sources += files('types.c')
