// Package imports tests the rules in docs/architecture.md about what may import what.
package imports
