project('weft', 'c',
        version: '0.1.0',
        meson_version: '>=0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
fs = import('fs')

# No fused multiply-add: the host must round exactly as the GPU kernels do.
add_project_arguments('-D_GNU_SOURCE', '-DWEFT_VERSION="@0@"'.format(meson.project_version()),
                      '-ffp-contract=off', '-Wshadow', '-Wstrict-prototypes',
                      '-Wmissing-prototypes', language: 'c')

cuda_home = get_option('toolkit')
nvcc = find_program(cuda_home == '' ? ['nvcc', '/usr/local/cuda/bin/nvcc'] : cuda_home / 'bin/nvcc')
if cuda_home == ''
  cuda_home = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
endif

# Only headers are used: the driver is opened at run time, and NVIDIA's NCCL never is.
header_dirs = [cuda_home / 'include',
               cuda_home / 'targets' / host_machine.cpu_family() + '-linux/include',
               cuda_home / 'targets/sbsa-linux/include']
if get_option('nccl_include') != ''
  header_dirs = [get_option('nccl_include')] + header_dirs
endif
header_args = []
foreach dir : header_dirs
  if fs.is_dir(dir) and dir != '/usr/include'
    header_args += '-isystem' + dir
  endif
endforeach
foreach header : ['cuda.h', 'nccl.h']
  if not cc.has_header(header, args: header_args)
    error('cannot find @0@: run tools/quickstart, or set -Dtoolkit and -Dnccl_include'.format(header))
  endif
endforeach
nvidia_headers = declare_dependency(compile_args: header_args)
system_deps = [dependency('threads'), cc.find_library('dl', required: false)]

# A folder of its own, so that the drop-in never shadows the system's NCCL. What Meson calls datadir
# is a wheel's way to the top of the environment.
weft_dir = get_option('wheel') ? get_option('datadir') / 'lib/weft' : get_option('libdir') / 'weft'

subdir('src')
subdir('compat')
subdir('tools')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('test')
endif
