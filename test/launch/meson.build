# A test links this, so the library's dlopen("libcuda.so.1") finds it already loaded.
mock_cuda = shared_library('cuda', 'mock/driver.c', 'mock/graphs.c', 'mock/kernels.c',
                           'mock/legacy.c', 'mock/memory.c', 'mock/streams.c', 'mock/trace.c',
                           soversion: '1',
                           include_directories: engine_includes,
                           dependencies: [nvidia_headers, system_deps])
launch_job = static_library('launch_job', 'job.c', dependencies: [engine, cmocka])

foreach name : ['spinning', 'time_sliced', 'ordering', 'colocated', 'memory', 'paths', 'own_gpu',
                'graph_buffers', 'copy_engines', 'gates', 'failures']
  test('launch_' + name,
       executable('test_' + name, 'test_@0@.c'.format(name),
                  link_with: [launch_job, unit_support, libnccl, mock_cuda],
                  dependencies: [engine, cmocka]),
       # ThreadSanitizer would sleep for a second as each of this one's many jobs exits.
       env: name == 'graph_buffers' ? ['TSAN_OPTIONS=atexit_sleep_ms=0'] : [],
       suite: name == 'failures' ? 'launch' : ['launch', 'race'], timeout: 120)
endforeach

on_rig = executable('test_machines', 'test_machines.c',
                    link_with: [launch_job, unit_support, libnccl, mock_cuda],
                    dependencies: [engine, cmocka, rig_machines])
foreach machine : ['nvswitch', 'nvlink-pairs', 'pcie', 'consumer', 'containers', 'masked', 'lossy']
  test('launch_on_' + machine, rig, args: [machine, on_rig], suite: 'launch', timeout: 120)
endforeach
