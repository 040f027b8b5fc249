engine_sources += files('handoff.c')
