/* SPDX-License-Identifier: GPL-2.0-only */
SECTIONS {
	.sluice_sites 0 : {
		sluice_sites = .;
		*(.sluice_sites)
		sluice_sites_end = .;
	}
}
