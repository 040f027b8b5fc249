engine_sources += files(
  'bootstrap.c',
  'comm_id_setting.c',
  'dial.c',
  'dial_root.c',
  'id.c',
  'job_admission.c',
  'key_mismatch.c',
  'node.c',
  'root.c',
  'server.c',
  'wire.c',
)
