test('bench_options', executable('test_options', 'test_options.c', dependencies: [tool_dep, cmocka]),
     suite: 'tools', timeout: 30)
test('bench_data', executable('test_data', 'test_data.c', dependencies: [tool_dep, reference, cmocka]),
     suite: 'tools', timeout: 120)
test('bench_hosts', executable('test_hosts', 'test_hosts.c', dependencies: [tool_dep, cmocka]),
     suite: 'tools', timeout: 30)

shim = shared_module('shim', 'shim.c', dependencies: [nvidia_headers, system_deps])
test('bench', executable('test_bench', 'test_bench.c', dependencies: cmocka),
     env: {'TOOL': weft_tool.full_path(),
           'SHIM': shim.full_path(),
           'SHIM_TARGET': libnccl.full_path(),
           'PYTHON': find_program('python3').full_path(),
           'CHECK_JSON': meson.current_source_dir() / 'check_json.py',
           'WEFT_DEVICE': 'host',
           'NCCL_SOCKET_IFNAME': 'lo'},
     depends: [weft_tool, shim, libnccl], suite: 'tools', timeout: 180)

# One file under the names of the driver, cuBLAS and CUPTI. The test makes those links.
timed_gpu = shared_module('timed_gpu', 'timed_gpu.c', link_with: libnccl,
                          c_args: '-DSHIM_TARGET="@0@"'.format(libnccl.full_path()),
                          dependencies: [nvidia_headers, system_deps])
test('bench_beside', find_program('python3'),
     args: ['-B', files('test_beside.py'), weft_tool, timed_gpu, shim, libnccl],
     suite: 'tools', timeout: 120, is_parallel: false)
test('bench_strangers', find_program('strangers.sh'), args: weft_tool.full_path(),
     depends: [weft_tool, libnccl], suite: 'namespaces', timeout: 180)
test('bench_encryption', find_program('encryption.sh'), args: weft_tool.full_path(),
     depends: [weft_tool, libnccl], suite: 'namespaces', timeout: 180)
test('bench_links', find_program('links.sh'),
     args: [find_program('python3').full_path(), '-B', files('test_links.py'), meson.project_build_root()],
     depends: [weft_tool, shim, libnccl], suite: 'namespaces', timeout: 300)

test('compare', find_program('python3'),
     args: ['-B', files('test_compare.py'), meson.project_build_root()],
     depends: [weft_tool, libnccl], suite: 'tools', timeout: 120)

pair_shim = shared_module('pair_shim', 'pair_shim.c', link_with: libnccl,
                          c_args: '-DSHIM_TARGET="@0@"'.format(libnccl.full_path()),
                          dependencies: [nvidia_headers, system_deps])
test('doctor_verify', find_program('verify.sh'), args: [weft_tool, pair_shim], depends: libnccl,
     suite: 'tools', timeout: 300)
