package standin

import (
	"context"
	"slices"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/sys"

	"hanse/escrow/xahau"
)

// maxPages bounds a hook's memory, in pages of 64 KiB.
const maxPages = 16

// engine compiles and runs hooks.
type engine struct {
	runtime wazero.Runtime
	// compiled maps a hook hash to its *program.
	compiled sync.Map
}

type program struct {
	Counts
	module wazero.CompiledModule
}

type runKey struct{}

var (
	theEngine  *engine
	engineOnce sync.Once
)

func sharedEngine() *engine {
	engineOnce.Do(func() { theEngine = newEngine() })
	return theEngine
}

func newEngine() *engine {
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter().WithCoreFeatures(api.CoreFeaturesV1).WithMemoryLimitPages(maxPages))
	env := runtime.NewHostModuleBuilder("env")
	for name, f := range hookAPI {
		params, result := slices.Repeat([]api.ValueType{api.ValueTypeI32}, f.params), api.ValueTypeI64
		switch name {
		case "accept", "rollback":
			params[2] = api.ValueTypeI64
		case "_g":
			result = api.ValueTypeI32
		}
		env.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(func(ctx context.Context, module api.Module, stack []uint64) {
			r := ctx.Value(runKey{}).(*run)
			r.memory = module.Memory()
			args := make([]uint32, f.params)
			for i := range args {
				args[i] = uint32(stack[i])
			}
			stack[0] = uint64(f.call(r, args))
			if r.ended {
				// This is how a host function stops a wazero module.
				panic(sys.NewExitError(0))
			}
		}), params, []api.ValueType{result}).Export(name)
	}
	if _, err := env.Instantiate(ctx); err != nil {
		panic(err)
	}
	return &engine{runtime: runtime}
}

func (e *engine) compile(code []byte) (*program, error) {
	hash := xahau.Half(code)
	if known, ok := e.compiled.Load(hash); ok {
		return known.(*program), nil
	}
	counts, err := CheckGuards(code)
	if err != nil {
		return nil, err
	}
	module, err := e.runtime.CompileModule(context.Background(), code)
	if err != nil {
		return nil, err
	}
	p := &program{counts, module}
	e.compiled.Store(hash, p)
	return p, nil
}

// execute runs an export in a fresh instance, and leaves the outcome in r.
func (e *engine) execute(r *run, export string, argument uint64) {
	r.outcome = xahau.HookCrashed
	known, _ := e.compiled.Load(r.hook.hash)
	ctx := context.WithValue(context.Background(), runKey{}, r)
	instance, err := e.runtime.InstantiateModule(ctx, known.(*program).module, wazero.NewModuleConfig().WithName("").WithStartFunctions())
	if err != nil {
		return
	}
	defer instance.Close(ctx)
	if _, err := instance.ExportedFunction(export).Call(ctx, argument); err == nil {
		r.outcome = xahau.HookRolledBack
	}
}
