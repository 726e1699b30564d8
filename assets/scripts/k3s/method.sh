#!/bin/sh
# method.sh PRODUCT: prints how it was installed and as what, which decides the files that the node is sent.
need_installation
say "$METHOD $ROLE"
