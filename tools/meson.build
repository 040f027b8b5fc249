# The command reaches the library only through dlopen and the NCCL API: it shares no code with it.
tool_sources = files(
  'src/device.c',
  'src/fail.c',
  'src/launcher.c',
  'src/library.c',
  'src/locate.c',
  'src/parse.c',
  'src/rendezvous.c',
  'src/team.c',
  'src/bench/bench.c',
  'src/bench/buffers.c',
  'src/bench/collective.c',
  'src/bench/data.c',
  'src/bench/json.c',
  'src/bench/measure.c',
  'src/bench/options.c',
  'src/bench/rank.c',
  'src/bench/survey.c',
  'src/bench/table.c',
)
tool_deps = [nvidia_headers, system_deps, cc.find_library('m', required: false)]
tool_dep = declare_dependency(
  link_with: static_library('weft-tool', tool_sources, dependencies: tool_deps),
  include_directories: include_directories('src'),
  dependencies: tool_deps,
)
weft_tool = executable('weft', 'src/main.c', dependencies: tool_dep)
