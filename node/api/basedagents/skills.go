package basedagents

import (
	"context"
	"math"
	"net/http"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

// ResolvedSkill is a skill with what the network, and its package registry, say of it.
type ResolvedSkill struct {
	Name        string  `json:"name"`
	Registry    string  `json:"registry"`
	Version     *string `json:"version"`
	Private     bool    `json:"private"`
	Verified    bool    `json:"verified" doc:"Its package registry has it. Always false on a node that makes no look-ups."`
	Description *string `json:"description"`
	Downloads   *int64  `json:"downloads_last_month"`
	Stars       *int    `json:"stars" doc:"Always null."`
	Trust       float64 `json:"trust_score"`
	Adoption    float64 `json:"adoption_score"`
	Agents      int     `json:"agent_count"`
	Checked     *string `json:"last_checked_at"`
}

// AgentSkills is every skill that an agent declares.
type AgentSkills struct {
	Agent      identity.AgentID `json:"agent_id"`
	Skills     []ResolvedSkill  `json:"skills"`
	Trust      float64          `json:"aggregate_trust"`
	Count      int              `json:"skill_count"`
	Verified   int              `json:"verified_count"`
	Unverified int              `json:"unverified_count"`
	Private    int              `json:"private_count"`
}

type skillPath struct {
	Registry string `path:"registry" enum:"npm,pypi,clawhub"`
	Name     string `path:"name"`
}

func (s *Server) routeSkills() {
	Route(s, Op{Pattern: "GET /v1/skills/agent/{id}", Summary: "Read an agent's skills", Errors: []int{http.StatusConflict}}, s.agentSkills)
	Route(s, Op{Pattern: "GET /v1/skills/{registry}/{name}", Summary: "Read a skill's trust and its package's details"}, s.skill)
	// Clients do not escape the slash in a scoped npm name.
	Route(s, Op{Pattern: "GET /v1/skills/{registry}/{scope}/{name}", Hidden: true}, func(ctx context.Context, in *struct {
		Registry string `path:"registry" enum:"npm,pypi,clawhub"`
		Scope    string `path:"scope"`
		Name     string `path:"name"`
	}) (ResolvedSkill, error) {
		return s.skill(ctx, &skillPath{in.Registry, in.Scope + "/" + in.Name})
	})
}

func (s *Server) skill(ctx context.Context, in *skillPath) (ResolvedSkill, error) {
	skills, err := s.Registry.Skills(ctx, ledger.Skill{Registry: in.Registry, Name: in.Name})
	if err != nil {
		return ResolvedSkill{}, err
	}
	return s.resolved(skills[0]), nil
}

func (s *Server) resolved(skill registry.Skill) ResolvedSkill {
	p := skill.Package
	return ResolvedSkill{
		Name: skill.Name, Registry: skill.Registry, Version: ptr.NonEmpty(skill.Version), Private: skill.Private, Verified: p.Exists,
		Description: ptr.NonEmpty(p.Description), Downloads: p.Downloads, Trust: s.skillTrust(skill.Skill), Adoption: p.Adoption(),
		Agents: skill.Agents, Checked: Stamp(p.Checked),
	}
}

func (s *Server) skillTrust(skill ledger.Skill) float64 {
	return s.Assignments.Engine.View().SkillTrust(skill)
}

func (s *Server) agentSkills(ctx context.Context, in *AgentPath) (AgentSkills, error) {
	skills, err := s.Registry.Skills(ctx, in.agent.Profile.Skills...)
	all := AgentSkills{Agent: in.agent.ID, Count: len(skills)}
	for _, skill := range skills {
		resolved := s.resolved(skill)
		all.Skills, all.Trust = append(all.Skills, resolved), all.Trust+resolved.Trust/float64(len(skills))
		switch {
		case resolved.Private:
			all.Private++
		case resolved.Verified:
			all.Verified++
		default:
			all.Unverified++
		}
	}
	all.Trust = math.Round(100*all.Trust) / 100
	return all, err
}
