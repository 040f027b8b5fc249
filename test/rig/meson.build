# The descriptions alone, which need no CUDA.
rig_machines = declare_dependency(
  link_with: static_library('rig_machines', 'job.c', 'machines.c', 'sysfs.c', pic: true),
  include_directories: include_directories('..'))

# Its dlsym() must end in a jump, which takes optimisation, and runs before a sanitizer has started.
rig_library = shared_module('rig', 'devices.c', 'interpose.c', 'job.c', 'machines.c', 'memory.c', 'nvml.c',
                            dependencies: [nvidia_headers, system_deps], gnu_symbol_visibility: 'hidden',
                            override_options: ['optimization=2', 'b_sanitize=none'])
rig = executable('rig', 'main.c', dependencies: rig_machines, link_depends: rig_library)
