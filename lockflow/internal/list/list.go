// Package list is an intrusive doubly linked list. An item contains its own elements, so
// joining a list allocates nothing, and leaving one takes constant time.
package list

import "iter"

// A List is a sequence of items. The zero value is empty.
type List[T any] struct {
	front, back *Element[T]
	length      int
}

// An Element links one item into at most one List.
type Element[T any] struct {
	item       *T
	list       *List[T]
	prev, next *Element[T]
}

// Init sets the item of e, before e joins a list.
func (e *Element[T]) Init(item *T) { e.item = item }

// Item returns the item of e, or nil if e is nil.
func (e *Element[T]) Item() *T {
	if e == nil {
		return nil
	}
	return e.item
}

// Next returns the element after e, or nil.
func (e *Element[T]) Next() *Element[T] { return e.next }

// Prev returns the element before e, or nil.
func (e *Element[T]) Prev() *Element[T] { return e.prev }

// List returns the list that e is in, or nil.
func (e *Element[T]) List() *List[T] { return e.list }

// Remove takes e out of its list, if it is in one.
func (e *Element[T]) Remove() {
	l := e.list
	if l == nil {
		return
	}
	if e.prev == nil {
		l.front = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.back = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.list = nil
	e.prev = nil
	e.next = nil
	l.length--
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.length }

// Front returns the first element, or nil.
func (l *List[T]) Front() *Element[T] { return l.front }

// Back returns the last element, or nil.
func (l *List[T]) Back() *Element[T] { return l.back }

// First returns the first item, or nil.
func (l *List[T]) First() *T { return l.front.Item() }

// Last returns the last item, or nil.
func (l *List[T]) Last() *T { return l.back.Item() }

// PushBack moves e to the end of l. If e is already in l, it keeps its position.
func (l *List[T]) PushBack(e *Element[T]) {
	if e.list != l {
		l.InsertBefore(e, nil)
	}
}

// InsertBefore moves e in front of next, or to the end of l if next is nil.
func (l *List[T]) InsertBefore(e, next *Element[T]) {
	e.Remove()
	e.list = l
	e.next = next
	if next == nil {
		e.prev = l.back
		l.back = e
	} else {
		e.prev = next.prev
		next.prev = e
	}
	if e.prev == nil {
		l.front = e
	} else {
		e.prev.next = e
	}
	l.length++
}

// All yields the items in order. The current item may be removed during the iteration.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for e := l.front; e != nil; {
			item := e.item
			e = e.next
			if !yield(item) {
				return
			}
		}
	}
}

// Backward is All in reverse order.
func (l *List[T]) Backward() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for e := l.back; e != nil; {
			item := e.item
			e = e.prev
			if !yield(item) {
				return
			}
		}
	}
}
