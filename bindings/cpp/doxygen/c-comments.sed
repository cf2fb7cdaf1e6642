# Turns the comments of rmqcore.h into Doxygen's. Its opening rules become the main page.
/^\/\*$/,/^ \*\/$/ {
    s|^/\*$|/** @mainpage\n@verbatim|
    s|^ \*/$|@endverbatim\nrmqcore.h lists every function, type and constant.\n*/|
    s|^ \* ?||
}
s|^( *)//|\1///|
