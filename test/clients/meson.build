# PyTorch opens the driver by this name for two calls, which the stand-in also has.
shared_module('host_cuda', 'host_cuda.c', dependencies: nvidia_headers,
              link_args: '-Wl,-soname,libcuda.so.1', override_options: ['b_sanitize=none'])

python = find_program('python3', required: false)
if python.found()
  test('clients', python, args: [files('run'), meson.project_build_root()], depends: libnccl,
       suite: 'gpu', timeout: 660, is_parallel: false)
endif
