# For rattler-build. tools/package compiles Weft, and sets the variables that are read here.
package:
  name: weft-nccl
  version: ${{ env.get("WEFT_VERSION") }}

source:
  path: ${{ env.get("WEFT_STAGED") }}
  use_gitignore: false

build:
  # The file's name does not otherwise tell one processor's package from the other's.
  string: ${{ target_platform | replace("-", "_") }}_0
  script:
    - mkdir -p "$PREFIX/site-packages"
    - cp -a bin lib "$PREFIX"
    - mv "$PREFIX/lib/weft/python/weft" "$PREFIX/site-packages"
    - rmdir "$PREFIX/lib/weft/python"
  python:
    version_independent: true
  dynamic_linking:
    binary_relocation: false

requirements:
  run:
    - __glibc >=${{ env.get("WEFT_GLIBC") }}
    - python >=3.10

about:
  summary: A drop-in replacement for NVIDIA's libnccl.so.2
