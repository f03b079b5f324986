// Package compat tests that what earlier releases stored and offered still works.
// Each folder of testdata belongs to one release. See docs/compatibility.md.
package compat
