#include "textflag.h"

// It fills the second-level cache, which can have more loads in flight than the first.
//
// func vectorPrefetch(head []byte, last *byte)
TEXT ·vectorPrefetch(SB), NOSPLIT, $0-32
	MOVQ       head_base+0(FP), SI
	MOVQ       head_len+8(FP), BX
	MOVQ       last+24(FP), DI
	PREFETCHT1 (DI)

line:
	PREFETCHT1 (SI)
	ADDQ       $64, SI
	SUBQ       $64, BX
	JGT        line
	RET
