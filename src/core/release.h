/* SPDX-License-Identifier: GPL-2.0-only */
/* The number of the module, the tools, the library and the packages. The Makefile reads it. */
#ifndef SLUICE_RELEASE_H
#define SLUICE_RELEASE_H

#define SLUICE_RELEASE	"2.0.0"

#endif /* SLUICE_RELEASE_H */
