# Only compiled here, so that it gets the warnings and clang-tidy.
static_library('example', '../../examples/all_reduce.c', dependencies: nvidia_headers)

fake_driver = shared_library('cuda', 'fake_driver.c', soversion: '1', dependencies: nvidia_headers)

test('gpu_archs', find_program('archs.sh'), suite: 'tools')
test('build_progress', find_program('progress.sh'), suite: 'tools')

# A sanitized library cannot be loaded into an ordinary program.
if get_option('b_sanitize') == 'none'
  test('commands', find_program('commands.sh'),
       args: [weft_tool, libnccl, verbs_double, fake_driver, plugin_doubles[-1]],
       suite: 'tools', timeout: 120)
  test('doctor_topology', find_program('topology.sh'),
       args: [weft_tool, rig, fake_driver, verbs_double, pair_shim], depends: libnccl,
       suite: 'tools', timeout: 120)
  test('doctor_fabrics', find_program('fabrics.sh'),
       args: [weft_tool, rig, fake_driver, verbs_double, plugin_doubles[-1]], depends: libnccl,
       suite: 'tools', timeout: 120)
  test('install', find_program('run'), args: meson.project_build_root(),
       env: {'NVCC': nvcc.full_path()}, depends: [weft_tool, libnccl], suite: 'tools', timeout: 180)
endif
