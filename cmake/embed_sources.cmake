# Writes OUTPUT, a C++ file that holds FILES: a list of paths relative to ROOT, joined by "|".
# It defines `std::span<const TYPE> FUNCTION()`, which HEADER declares. A TYPE is a path and a text.
string(REPLACE "|" ";" files "${FILES}")
set(text "#include \"${HEADER}\"\n\n")
string(APPEND text "std::span<const ${TYPE}> ${FUNCTION}() {\n  using std::operator\"\"sv;\n")
string(APPEND text "  static constexpr ${TYPE} kFiles[] = {\n")
foreach(file IN LISTS files)
  file(READ "${ROOT}/${file}" contents)
  string(APPEND text "      {\"${file}\", R\"foveal_source(${contents})foveal_source\"sv},\n")
endforeach()
string(APPEND text "  };\n  return kFiles;\n}\n")
file(WRITE "${OUTPUT}" "${text}")
