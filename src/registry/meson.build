engine_sources += files(
  'export.c',
  'graph_exports.c',
  'import_server.c',
  'registrations.c',
  'unmap_queue.c',
)
