# Reads lld's link map and then the addresses that ran, and writes a linker script.

# Rust puts hashes in its names, which change with the compiler and the dependencies.
function without_hashes(name) {
  sub(/^[^_]*\._/, ".text*._", name)
  sub(/17h[0-9a-f]+E.*/, "17h*", name)
  sub(/\.[0-9]+$/, "*", name)
  gsub(/Cs[0-9A-Za-z]+_/, "Cs*_", name)
  return name
}

function section_at(address,   low, high, middle) {
  for (high = sections + 1; high - low > 1; ) {
    middle = int((low + high) / 2)
    if (start[middle] <= address) low = middle; else high = middle
  }
  return low
}

function once(line) {
  if (!printed[line]++) print line
}

NR == FNR {
  if ($5 ~ /:\(\.text/) {
    start[++sections] = sprintf("%16s", $1)
    parts = split($5, part, /:\(/)
    name[sections] = substr(part[parts], 1, length(part[parts]) - 1)
    file[sections] = part[1]
    namesakes[without_hashes(name[sections])]++
  }
  next
}

FNR == 1 {
  print "/* Written by scripts/find-hot-code: what a run touches, kept on few pages. */"
  print "SECTIONS { .rodata.hot : { *(SORT_BY_ALIGNMENT(.rodata..L*)) *(.rodata.str1.* .rodata.cst* .rodata._*) }"
  print ".text.hot : {"
}

{
  hot = section_at(sprintf("%16s", $1))
  if (!hot) next
  general = without_hashes(name[hot])
  if (name[hot] !~ /\._(ZN|R)/ && file[hot] !~ /rcgu/) {
    sub(/.*\//, "", file[hot]); sub(/\(/, ":", file[hot]); sub(/\)/, "", file[hot]); sub(/-[0-9a-f]+\.rlib/, "*", file[hot])
    once("*" file[hot] "(" name[hot] ")")
  } else if (namesakes[general] == 1) {
    once("*(" general ")")
  } else {
    sub(/\.[0-9]+$/, "", name[hot])
    once("*(" name[hot] "*)")
    fallback[++fallbacks] = "*(" general ")"
  }
}

END {
  print "/* In case the hashes above are stale. */"
  for (i = 1; i <= fallbacks; i++) once(fallback[i])
  print "} } INSERT BEFORE .text;"
}
