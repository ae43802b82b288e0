cmake_minimum_required(VERSION 3.20)
project(lockstep LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(OpenMP REQUIRED COMPONENTS C)

# Contraction would fuse a * b + c on some processors only, and so change the model. The two
# math flags change no value; they let the compiler vectorise sqrt and conditional expressions.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
include_directories(fastimpl/formulas fastimpl/backends/cpu fastimpl/backends/cpu/predicting)

set(FLAGS_portable "")
set(FLAGS_avx2 -mavx2 -mbmi -mbmi2 -mpopcnt)
set(FLAGS_avx512 ${FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
                 -mavx512vbmi2 -mprefer-vector-width=512)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(INSTRUCTION_SETS portable avx2 avx512)
else()
  set(INSTRUCTION_SETS portable)
endif()

set(CYTHON Python::Interpreter -m cython -3)

function(add_extension folder name c_file)
  string(REPLACE "/" "_" target "${folder}/${name}")
  python_add_library(${target} MODULE WITH_SOABI ${c_file})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_compile_options(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_C)
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

# One copy of Cython's memoryview code serves every module.
add_custom_command(OUTPUT _cyutility.c COMMAND ${CYTHON} --generate-shared=_cyutility.c)
add_extension(fastimpl _cyutility _cyutility.c -O1)

file(GLOB_RECURSE SOURCES RELATIVE ${CMAKE_SOURCE_DIR} CONFIGURE_DEPENDS fastimpl/*.pyx)
file(GLOB_RECURSE DECLARATIONS CONFIGURE_DEPENDS fastimpl/*.pxd fastimpl/*.pxi)
foreach(source ${SOURCES})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM name)
  set(c_file ${CMAKE_BINARY_DIR}/${folder}/${name}.c)
  file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/${folder})
  add_custom_command(
    OUTPUT ${c_file}
    COMMAND ${CYTHON} --shared=fastimpl._cyutility -I . -o ${c_file} ${source}
            -X boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False
    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
    DEPENDS ${source} ${DECLARATIONS})
  if(folder MATCHES "/kernels$")
    foreach(isa ${INSTRUCTION_SETS})
      add_extension(${folder}/${isa} ${name} ${c_file} ${FLAGS_${isa}})
    endforeach()
  else()
    add_extension(${folder} ${name} ${c_file})
  endif()
endforeach()
