# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Completion for the sluice command. All words come from its --help.

_sluice()
{
	local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} words

	if [ "$COMP_CWORD" = 1 ] || [ "$command" = help ]; then
		words="--help --version $("$1" --help | awk '/^  [a-z]/ { print $1 }')"
	elif [[ $word = -* ]]; then
		words=$("$1" "$command" --help 2> /dev/null |
			grep -oE '^ +(-., )?--[a-z-]+' | grep -o -- '--.*')
	elif [ "$command" = cast ]; then
		return
	elif [ "$command" = run ]; then
		words=$(compgen -A command -- "$word")
	elif [[ $command = @(enable|disable) ]]; then
		words=$(systemctl list-unit-files --no-legend --type service,socket 2> /dev/null |
			awk '{ print $1 }')
	elif [[ $command != @(drain|kill|ss|status) ]]; then
		words=$(compgen -A hostname)
		[ "$command" != bench ] ||
			words+=" $("$1" bench --help | sed -nE 's/^[* ] ([a-z-]+) +[0-9].*/\1/p')"
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _sluice sluice
