engine_sources += files(
  'call_history.c',
  'diagnosis_broadcast.c',
  'diagnosis_text.c',
  'final_check.c',
  'message.c',
  'monitor.c',
  'peer_waits.c',
  'status_gossip.c',
  'status_table.c',
)
