engine_sources += files('flow.c', 'layout.c', 'legs.c', 'planner.c', 'topology.c', 'transfer.c')
