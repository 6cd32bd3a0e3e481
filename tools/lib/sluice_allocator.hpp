/* SPDX-License-Identifier: MIT */
/*
 * libsluice: a C++ allocator for containers that live in a migrating object. See migration.md in
 * Documentation.
 */
#ifndef SLUICE_ALLOCATOR_HPP
#define SLUICE_ALLOCATOR_HPP

#include <cstddef>
#include <new>
#include <sluice_migrate.h>

namespace sluice {

/* It holds only an address within the object, which is the same at every owner. */
template <class T> class allocator {
public:
	using value_type = T;

	explicit allocator(const sluice_object *object) noexcept : root(sluice_object_root(object))
	{
	}

	template <class U> allocator(const allocator<U> &other) noexcept : root(other.root)
	{
	}

	/* Throws std::bad_alloc if the object is full, or this member may not write it. */
	T *allocate(std::size_t count) const
	{
		sluice_object *object = sluice_object_find(root);
		void *memory = nullptr;

		if (object && count <= static_cast<std::size_t>(-1) / sizeof(T))
			memory = sluice_object_alloc_aligned(object, alignof(T), count * sizeof(T));
		if (!memory)
			throw std::bad_alloc();
		return static_cast<T *>(memory);
	}

	void deallocate(T *memory, std::size_t) const noexcept
	{
		if (sluice_object *object = sluice_object_find(root))
			sluice_object_free(object, memory);
	}

	template <class U> bool operator==(const allocator<U> &other) const noexcept
	{
		return root == other.root;
	}

	template <class U> bool operator!=(const allocator<U> &other) const noexcept
	{
		return root != other.root;
	}

private:
	template <class U> friend class allocator;

	void **root;
};

} /* namespace sluice */

#endif /* SLUICE_ALLOCATOR_HPP */
