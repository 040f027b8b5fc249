if get_option('wheel')
  installed_library = '../libexec/weft'
else
  installed_library = run_command(relative_path, get_option('prefix') / get_option('bindir'),
                                  get_option('prefix') / weft_dir, check: true).stdout().strip()
endif

# The tool's own names start with tool_, bench_ or doctor_, to tell them from the engine's weft_.
# These reach the library only through dlopen and the NCCL API. They share its settings and TLS.
tool_sources = files(
  'src/device.c',
  'src/fail.c',
  'src/launcher.c',
  'src/library.c',
  'src/locate.c',
  'src/netlink.c',
  'src/parse.c',
  'src/rendezvous.c',
  'src/run.c',
  'src/status.c',
  'src/world.c',
  'src/rendezvous_address.c',
  'src/bench/bench.c',
  'src/bench/beside.c',
  'src/bench/beside_table.c',
  'src/bench/buffers.c',
  'src/bench/collective.c',
  'src/bench/command.c',
  'src/bench/data.c',
  'src/bench/hosts.c',
  'src/bench/json.c',
  'src/bench/links.c',
  'src/bench/measure.c',
  'src/bench/options.c',
  'src/bench/products.c',
  'src/bench/rank.c',
  'src/bench/startup.c',
  'src/bench/table.c',
  'src/bench/toolkit.c',
  'src/bench/trace.c',
)
tool_deps = [engine, cc.find_library('m', required: false)]
tool_dep = declare_dependency(
  link_with: static_library('weft-tool', tool_sources, dependencies: tool_deps,
                            c_args: '-DTOOL_INSTALLED_LIBRARY="@0@"'.format(installed_library)),
  include_directories: include_directories('src'),
  dependencies: tool_deps,
)

# The doctor says what the library would choose, so it asks the library's own code.
doctor = static_library(
  'weft-doctor',
  'src/doctor/binary.c', 'src/doctor/child.c', 'src/doctor/doctor.c', 'src/doctor/findings.c',
  'src/doctor/gpus.c', 'src/doctor/network.c', 'src/doctor/paths.c', 'src/doctor/process.c',
  'src/doctor/program.c', 'src/doctor/pairs.c', 'src/doctor/pci_tree.c',
  'src/doctor/verify/report.c', 'src/doctor/verify/schedule.c', 'src/doctor/verify/sizing.c',
  'src/doctor/verify/verify.c', 'src/doctor/verify/watchdog.c',
  dependencies: tool_dep)

weft_tool = executable('weft', 'src/main.c', link_with: doctor, dependencies: tool_dep, install: true)
