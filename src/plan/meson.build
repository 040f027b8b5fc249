engine_sources += files('layout.c', 'legs.c', 'planner.c')
