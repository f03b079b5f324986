// Package privacyaudit holds tests that bound a private pipeline's ε from below. They run
// neighbouring inputs through config.Open, and see only what is released. The manual's
// privacy-audit.md has the method and the measured bounds.
//
// To add a case, append it to the list in cases_test.go.
package privacyaudit
