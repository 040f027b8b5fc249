python_files = files('python/weft/__init__.py', 'python/weft/py.typed')
if get_option('wheel')
  import('python').find_installation().install_sources(python_files, subdir: 'weft', pure: true)
  subdir_done()
endif
install_data(python_files, install_dir: weft_dir / 'python/weft')

# The rest is what a program needs to link to an installed Weft.

# The header is NVIDIA's. The copy that built Weft goes with it, so a user needs no NCCL besides.
foreach dir : header_dirs + ['/usr/local/include', '/usr/include']
  if fs.is_file(dir / 'nccl.h')
    nccl_header = configure_file(input: dir / 'nccl.h', output: 'nccl.h', copy: true)
    break
  endif
endforeach

# Build systems expect include/ and lib/ under NCCL_ROOT or NCCL_HOME. Any prefix might be searched
# unasked, unless it is named for Weft.
nccl_roots = [get_option('prefix') / weft_dir]
if fs.name(get_option('prefix')).contains('weft')
  nccl_roots += get_option('prefix')
endif
foreach root : nccl_roots
  if is_variable('nccl_header')
    install_data(nccl_header, install_dir: root / 'include')
  endif
  library = run_command(relative_path, root / 'lib', get_option('prefix') / weft_dir, check: true)
  foreach name : ['libnccl.so', 'libnccl.so.2']
    install_symlink(name, install_dir: root / 'lib',
                    pointing_to: library.stdout().strip() / 'libnccl.so.2')
  endforeach
endforeach

cuda_flags = ''
foreach dir : header_dirs
  if cuda_flags == '' and fs.is_file(dir / 'cuda_runtime.h')
    cuda_flags = '-isystem ' + dir
  endif
endforeach
configure_file(input: 'weft.pc.in', output: 'weft.pc',
               configuration: {'VERSION': meson.project_version(), 'CUDA_FLAGS': cuda_flags},
               install_dir: get_option('libdir') / 'pkgconfig')
