# Most of the time that a file takes to compile goes into library headers. So the files that a target
# has in one folder are compiled as one unit, and must not define the same name twice.
# -DCMAKE_UNITY_BUILD=OFF compiles each file by itself.
option(CMAKE_UNITY_BUILD "Compile a folder's files as one unit" ON)

# For every target of `directory` and below.
function(group_sources_by_folder directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources EXCLUDE REGEX "\\.pb\\.cc$") # See proto/CMakeLists.txt.
    foreach(source ${sources})
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory} NORMALIZE)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} DIRECTORY ${directory} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child ${children})
    group_sources_by_folder(${child})
  endforeach()
endfunction()
