/* SPDX-License-Identifier: GPL-2.0-only */
/* The version of the module, tools, library and packages. The Makefile reads this file. */
#ifndef SLUICE_RELEASE_H
#define SLUICE_RELEASE_H

#define SLUICE_RELEASE	"2.0.0"

#endif /* SLUICE_RELEASE_H */
