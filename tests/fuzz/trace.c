// SPDX-License-Identifier: GPL-2.0-only
/* The module's tracepoints, which print if TRACE is in the environment, and call on_NAME(). */
#include "fuzz.h"

struct symbol {
	int value;
	const char *name;
};

static const char *symbol_name(int value, const struct symbol *symbol)
{
	while (symbol->name && symbol->value != value)
		symbol++;
	return symbol->name ?: "?";
}

#define __print_symbolic(value, ...)	symbol_name(value, (struct symbol[]) { __VA_ARGS__, {} })
#define __field(type, name)		type name;
#define __array(type, name, size)	type name[size];
#define TP_ARGS(...)			(__VA_ARGS__)
#define TP_STRUCT__entry(...)		__VA_ARGS__
#define TP_fast_assign(...)		__VA_ARGS__
#define TP_printk(...)			__VA_ARGS__

#undef DECLARE_EVENT_CLASS
#define DECLARE_EVENT_CLASS(class, proto, args, fields, assign, ...) \
	static void print_##class proto \
	{ \
		struct { fields } entry, *__entry = &entry; \
		assign \
		note(__VA_ARGS__); \
	}

#undef DEFINE_EVENT
#define DEFINE_EVENT(class, name, proto, args) \
	__attribute__((weak)) void on_##name proto; \
	void trace_##name proto \
	{ \
		if (on_##name) \
			on_##name args; \
		if (tracing) { \
			note_prefix = #name ": "; \
			print_##class args; \
		} \
	}

#undef TRACE_EVENT
#define TRACE_EVENT(name, proto, args, fields, assign, ...) \
	DECLARE_EVENT_CLASS(name, proto, args, fields, assign, __VA_ARGS__) \
	DEFINE_EVENT(name, name, proto, args)

#define TRACE_HEADER_MULTI_READ
#include "core/trace.h"
