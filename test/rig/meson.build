# The descriptions alone, which need no CUDA.
rig_machines = declare_dependency(
  link_with: static_library('rig_machines', 'machines.c', 'sysfs.c', pic: true),
  include_directories: include_directories('..'))
