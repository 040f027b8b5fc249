engine_sources += files(
  'batch.c',
  'call_log.c',
  'channels.c',
  'load.c',
  'nccl_terms.c',
  'old_events.c',
  'plan_summary.c',
  'plugin.c',
  'profiler.c',
)
