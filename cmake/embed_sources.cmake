# Writes OUTPUT, a C++ file that holds the device sources under ROOT, for NVRTC to compile at run time.
# FILES is a list of paths relative to ROOT, joined by "|".
string(REPLACE "|" ";" files "${FILES}")
set(text "#include \"gpu/sources.h\"\n\nnamespace foveal::cuda {\n\n")
string(APPEND text "std::span<const SourceFile> source_files() {\n  using std::operator\"\"sv;\n")
string(APPEND text "  static constexpr SourceFile kFiles[] = {\n")
foreach(file IN LISTS files)
  file(READ "${ROOT}/${file}" contents)
  string(APPEND text "      {\"${file}\", R\"foveal_source(${contents})foveal_source\"sv},\n")
endforeach()
string(APPEND text "  };\n  return kFiles;\n}\n\n}  // namespace foveal::cuda\n")
file(WRITE "${OUTPUT}" "${text}")
