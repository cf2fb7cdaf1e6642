#!/bin/sh
# Fails unless each C++ block of the guide is, indentation aside, part of an example that tests run.
set -eu
awk '
{ sub(/^ +/, "") }
FILENAME !~ /\.md$/ { examples = examples $0 "\n"; next }
/^```cpp$/ { inside = 1; block = ""; first = FNR; next }
inside && /^```$/ {
    inside = 0
    if (!index(examples, block)) { print FILENAME ":" first ": no example has this code"; bad = 1 }
}
inside { block = block $0 "\n" }
END { exit bad }
' examples/*.cpp ../../docs/cpp.md
