python = find_program('python3', required: false)
if python.found()
  test('clients', python, args: [files('run'), meson.project_build_root()], depends: libnccl,
       suite: 'gpu', timeout: 660, is_parallel: false)
endif
