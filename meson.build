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
nvcc = find_program(cuda_home == '' ? ['nvcc', '/usr/local/cuda/bin/nvcc'] : cuda_home / 'bin/nvcc',
                    required: false)
get_cuda = 'tools/quickstart and `pip install .` fetch it, or -Dtoolkit=FOLDER says where it is'
if not nvcc.found()
  error('cannot find nvcc, from the CUDA Toolkit 12 or 13: ' + get_cuda)
endif
if not find_program('g++', required: false).found()
  error('cannot find g++, which nvcc needs: `apt-get install g++`, or `dnf install gcc-c++`')
endif
if cuda_home == ''
  cuda_home = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
endif

# Only headers are used: the driver is opened at run time, and NVIDIA's NCCL never is.
header_dirs = []
header_args = []
foreach dir : [get_option('nccl_include'), cuda_home / 'include',
               cuda_home / 'targets' / build_machine.cpu_family() + '-linux/include',
               cuda_home / 'targets/sbsa-linux/include']
  # A conda environment's include/ has no CUDA headers, but an iconv.h that would hide glibc's.
  if dir not in ['', '/usr/include'] and (fs.is_file(dir / 'cuda.h') or fs.is_file(dir / 'nccl.h'))
    header_dirs += dir
    header_args += '-isystem' + dir
  endif
endforeach
get_nccl = 'tools/quickstart and `pip install .` fetch it, or -Dnccl_include=FOLDER says where it is'
foreach need : [['cuda.h', 'CUDA_VERSION < 12000', 'CUDA 12', get_cuda],
                ['nccl.h', 'NCCL_VERSION_CODE < 21800', 'NCCL 2.18', get_nccl]]
  if not cc.compiles('#include <@0@>\n#if @1@\n#error\n#endif'.format(need[0], need[1]),
                     args: header_args, name: need[0])
    error('cannot find @0@ from @1@ or later: @2@'.format(need[0], need[2], need[3]))
  endif
endforeach
if not cc.has_header_symbol('openssl/ssl.h', 'SSL_CTX_set_ciphersuites')
  error('cannot find the headers of OpenSSL 1.1.1 or later: `apt-get install libssl-dev`, or `dnf install openssl-devel`')
endif
nvidia_headers = declare_dependency(compile_args: header_args)
system_deps = [dependency('threads'), cc.find_library('dl', required: false)]

# A folder of its own, so that the drop-in never shadows the system's NCCL. What Meson calls datadir
# is a wheel's way to the top of the environment, and `pip install --target` would drop a lib/ there.
weft_dir = get_option('wheel') ? get_option('datadir') / 'libexec/weft' : get_option('libdir') / 'weft'
# Takes two absolute paths, and prints the way from the first to the second.
relative_path = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to']

subdir('src')
subdir('compat')
subdir('tools')
subdir('packaging')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('test')
endif
